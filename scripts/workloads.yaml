# The configs that benchmark.py times, by name.
W1: # a cheap environment: acting and bookkeeping dominate
  env_settings: {env: "gym:CartPole-v1", num_envs: 16}
  default_settings:
    trainer_type: ppo
    hyperparameters: {buffer_size: 2048, batch_size: 256, num_epoch: 3, learning_rate: 3.0e-4}
    network_settings: {hidden_units: 128}
    time_horizon: 128
    max_steps: 102400
W2: # many small gradient steps; an update starts above buffer_size, so every 2,048 steps
  env_settings: {env: "gym:HalfCheetah-v5", num_envs: 8}
  default_settings:
    trainer_type: ppo
    hyperparameters: {buffer_size: 2047, batch_size: 64, num_epoch: 10, learning_rate: 3.0e-4}
    network_settings: {hidden_units: 64}
    time_horizon: 256
    max_steps: 20480
W3: # an update at every step: matrix products dominate
  env_settings: {env: "gym:Pendulum-v1", num_envs: 1}
  default_settings:
    trainer_type: sac
    hyperparameters:
      {buffer_size: 100000, batch_size: 256, buffer_init_steps: 100, steps_per_update: 1, learning_rate: 3.0e-4}
    network_settings: {hidden_units: 256}
    max_steps: 1500
W4: # one cheap copy: the cost of a trip round the loop dominates
  env_settings: {env: "gym:CartPole-v1", num_envs: 1}
  default_settings:
    trainer_type: dqn
    hyperparameters:
      {buffer_size: 100000, batch_size: 64, buffer_init_steps: 1000, steps_per_update: 4, learning_rate: 1.0e-3}
    network_settings: {hidden_units: 64}
    max_steps: 15000
U1: # a Unity build with a dozen agents and vector observations
  default_settings:
    trainer_type: ppo
    hyperparameters: {buffer_size: 1200, batch_size: 64, num_epoch: 3, beta: 1.0e-3, lambd: 0.99}
    network_settings: {hidden_units: 128, normalize: true}
    time_horizon: 1000
    max_steps: 24000
