"""What `mlpfast bench` and the tools in benchmarks/ share: workloads, machine facts, the ladder, reports."""
