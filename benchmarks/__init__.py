"""This repository under asv."""
