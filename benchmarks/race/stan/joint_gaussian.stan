parameters {
  real<lower=0> beta;
  vector[3] v;
}
model {
  beta ~ gamma(1.5, 1.5);
  v ~ normal(0, inv_sqrt(beta));
}
