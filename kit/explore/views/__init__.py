"""The explorer's tabs. They place pictures, and leave all image arithmetic to `preprocess`."""
