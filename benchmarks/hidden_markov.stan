data {
  int<lower=1> T, K;
  vector[T] y;
  real centre, spread;
}
parameters {
  array[K] simplex[K] transition;
  ordered[K] mu;
  vector<lower=0>[K] sigma;
}
model {
  matrix[K, K] A;
  matrix[K, T] log_emission;
  for (k in 1:K) {
    A[k] = transition[k]';
    log_emission[k] = -0.5 * square((y' - mu[k]) / sigma[k]) - log(sigma[k]);
  }
  vector[K] stationary = (rep_row_vector(1, K) / (identity_matrix(K) - A + 1))';
  mu ~ normal(centre, spread);
  sigma ~ normal(0, spread);
  target += hmm_marginal(log_emission, A, stationary);
}
