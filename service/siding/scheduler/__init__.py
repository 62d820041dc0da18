"""Re-emits the records of the retry topics when they are due."""
