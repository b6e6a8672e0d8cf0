"""What true counts prove of an aggregate, and what a sample of real rows vouches for."""
