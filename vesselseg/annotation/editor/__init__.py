"""The vessel editor: its tools as plain functions, the record of edits, and the page that serves them."""
