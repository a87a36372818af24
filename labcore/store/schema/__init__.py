"""The run format as types. Writers, readers and the import of archives all use these models."""
