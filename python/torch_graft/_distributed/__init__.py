"""Process groups, and the processes of a job."""
