"""A small recurrent network that reads a text's n-gram vectors in order, which a bag cannot."""
