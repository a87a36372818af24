"""The lab in the browser: its server, and the parts that `pages/` puts together."""
