// A four-state model of panel data whose last state is entered at a known time. Equal gaps share one exponential.
data {
  int N, G, M;
  vector[G] gap;
  array[N] int which, left, entered, repeats;
  array[M] int origin, destination;
  real typical_gap;
}
parameters {
  vector<lower=0>[M] rates;
}
model {
  matrix[4, 4] Q = rep_matrix(0, 4, 4);
  for (m in 1:M) {
    Q[origin[m], destination[m]] = rates[m];
    Q[origin[m], origin[m]] -= rates[m];
  }
  array[G] matrix[4, 4] P;
  for (g in 1:G) P[g] = matrix_exp(gap[g] * Q);
  rates ~ exponential(typical_gap);
  for (n in 1:N)
    target += repeats[n] * log(entered[n] == 4 ? P[which[n]][left[n], 1:3] * Q[1:3, 4] : P[which[n]][left[n], entered[n]]);
}
