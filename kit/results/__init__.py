"""What becomes of scores: tables, the submission, the report, metrics and evaluation."""
