"""Readers of users' files. Each gives a `RawDataset`, or a UserError that names the cause.

`formats` chooses among `folders`, `npz`, `idx` and `tables`; the other files are their parts.
"""
