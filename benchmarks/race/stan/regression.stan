data {
  int mom_iq_size;
  vector[mom_iq_size] mom_iq;
  vector[mom_iq_size] kid_score;
}
transformed data {
  matrix[mom_iq_size, 2] design = append_col(ones_vector(mom_iq_size), mom_iq);
}
parameters {
  vector[2] beta;
  real<lower=0> sigma;
}
model {
  sigma ~ cauchy(0, 2.5);
  kid_score ~ normal_id_glm(design, 0, beta, sigma);
}
