data {
  int y_size;
  array[y_size] vector[10] y;
}
parameters {
  real<lower=0> n;
  real<lower=0> beta0;
  vector<lower=0>[y_size] beta;
}
model {
  n ~ lognormal(1.5, 1);
  beta0 ~ lognormal(0, 2);
  beta ~ gamma(n / 2, n / (2 * beta0));
  for (cell in 1:y_size) {
    y[cell] ~ exponential(beta[cell]);
  }
}
