"""The routes that render the dashboard's pages, and the data that their templates need."""
