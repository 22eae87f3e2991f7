data {
  int K;
  int y_size;
  vector[y_size] y;
}
transformed data {
  vector[y_size - K] present = tail(y, y_size - K);
  matrix[y_size - K, K] past;
  for (lag in 1:K) {
    past[:, lag] = segment(y, K + 1 - lag, y_size - K);
  }
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  present ~ normal_id_glm(past, alpha, beta, sigma);
}
