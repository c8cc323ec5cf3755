"""The experiments of Li et al. (2019), on the models of benchmarks/defences. See docs/paper.md."""
