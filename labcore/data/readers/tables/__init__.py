"""Tables with a row for each sample.

`opening` gives any format as `cells`, `columns` gives each column its use, and `rows` decides which
rows are kept. `reading` makes a data set of them.
"""
