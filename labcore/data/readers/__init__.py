"""Readers of users' files. Each gives a `RawDataset`, or a UserError that names the cause."""
