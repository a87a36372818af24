"""The web server around the pages: starting it, who may reach it, and its own routes."""
