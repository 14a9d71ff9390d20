"""From a spec to the jobs that its sweep's folder lacks."""
