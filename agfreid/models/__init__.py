"""Networks, losses and the methods made of them."""
