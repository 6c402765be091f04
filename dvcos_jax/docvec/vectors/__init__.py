"""From texts to a trained model of document vectors, and from that to new vectors."""
