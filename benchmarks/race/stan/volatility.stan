// models/stochastic_volatility.py. Stan has no cosine transform, so it is made from one FFT.
data {
  int x_size;
  vector[x_size] x;
  vector[x_size] guess;
  real typical;
}
transformed data {
  vector[x_size] angle = pi() * linspaced_vector(x_size, 0, x_size - 1) / x_size;
  vector[x_size] cosine = cos(angle);
  vector[x_size] squares = square(x);
  vector[x_size] half_cosine = sqrt(x_size / 2.0) * cos(angle / 2);
  vector[x_size] half_sine = sqrt(x_size / 2.0) * sin(angle / 2);
  array[x_size] int mirror;
  array[x_size] int unfold;
  half_cosine[1] *= sqrt2();
  for (i in 1:x_size) {
    mirror[i] = i == 1 ? 1 : x_size + 2 - i;
    unfold[i] = i % 2 == 1 ? (i + 1) %/% 2 : x_size + 1 - i %/% 2;
  }
}
parameters {
  real mu;
  real<lower=0> s;
  real<lower=0> T;
  vector[x_size] standard;
}
model {
  real memory = exp(-1 / T);
  real innovation = s * sqrt(1 - square(memory));
  vector[x_size] stiffness = (1 + square(memory) - 2 * memory * cosine) / square(innovation);
  vector[x_size] precision = stiffness + 0.5;
  vector[x_size] waves = 0.5 * guess ./ precision + standard .* inv_sqrt(precision);
  waves[1] += stiffness[1] * mu * sqrt(x_size) / precision[1];
  vector[x_size] mirrored = waves[mirror];
  mirrored[1] = 0;
  vector[x_size] log_beta = get_real(inv_fft(to_complex(
    half_cosine .* waves + half_sine .* mirrored, half_sine .* waves - half_cosine .* mirrored
  )))[unfold];

  mu ~ normal(typical, 5);
  s ~ normal(0, 2);
  T ~ lognormal(3, 1.5);
  target += -sum(log(precision)) / 2;
  target += normal_lupdf(log_beta[1] | mu, s);
  target += normal_lupdf(
    tail(log_beta, x_size - 1) | mu * (1 - memory) + memory * head(log_beta, x_size - 1), innovation
  );
  target += (sum(log_beta) - dot_product(squares, exp(log_beta))) / 2;
}
