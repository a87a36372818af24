"""Readers of users' files. Each gives a `RawDataset`, or a UserError that names the cause.

`formats` and `companions` choose among `folders`, `listed_images`, `npz`, `idx` and `tables`; the
other files are their parts.
"""
