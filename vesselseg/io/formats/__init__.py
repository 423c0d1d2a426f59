"""One module per file format. `registry` lists them, and states what each must offer."""
