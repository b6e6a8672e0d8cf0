"""Probabilistic programs: BTL and Dice, networks in BIF, and dynamic networks."""
