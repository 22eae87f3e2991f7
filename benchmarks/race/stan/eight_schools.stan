data {
  int y_size;
  vector[y_size] y;
  vector[y_size] sigma;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[y_size] z;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  z ~ std_normal();
  y ~ normal(mu + tau * z, sigma);
}
