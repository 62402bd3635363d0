"""The object stores that hold buckets: S3 and those that speak it, GCS and Azure."""
