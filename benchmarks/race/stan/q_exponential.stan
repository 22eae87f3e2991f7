data {
  int y_size;
  vector[y_size] y;
}
parameters {
  real<lower=0> n;
  real<lower=0> beta0;
}
model {
  n ~ lognormal(1.5, 1);
  beta0 ~ lognormal(0, 2);
  y ~ pareto_type_2(0, n / (2 * beta0), n / 2);
}
