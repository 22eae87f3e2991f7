parameters {
  real<lower=0> beta;
  real<lower=0> u;
}
model {
  beta ~ gamma(2.5, 5);
  u ~ exponential(beta);
}
