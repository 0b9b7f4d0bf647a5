"""The Celery worker, which applies jobs to the graph and then to the overlay."""
