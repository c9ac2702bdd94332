"""The file `model.json`: its formats, and the migrations between them."""
