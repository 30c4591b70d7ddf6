"""DeepRM (Mao et al. 2016): scheduling jobs on one pool of two resources."""
