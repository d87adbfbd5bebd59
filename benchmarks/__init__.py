"""Benchmarks, each run with `python -m benchmarks.NAME`. See docs/{benchmarks,speed}.md."""
