# What benchmark.py times, by table and part.
speed: # rltrain's configs, from which the peers' settings follow
  W1: # a cheap environment: acting and bookkeeping dominate
    env_settings: {env: "gym:CartPole-v1", num_envs: 16}
    default_settings:
      trainer_type: ppo
      hyperparameters:
        {buffer_size: 2048, batch_size: 256, num_epoch: 3, learning_rate: 3.0e-4, learning_rate_schedule: constant}
      network_settings: {hidden_units: 128}
      time_horizon: 128
      max_steps: 102400
  W2: # many small gradient steps; an update starts above buffer_size, so every 2,048 steps
    env_settings: {env: "gym:HalfCheetah-v5", num_envs: 8}
    default_settings:
      trainer_type: ppo
      hyperparameters:
        {buffer_size: 2047, batch_size: 64, num_epoch: 10, learning_rate: 3.0e-4, learning_rate_schedule: constant}
      network_settings: {hidden_units: 64}
      time_horizon: 256
      max_steps: 20480
  W3: # an update at every step: matrix products dominate. Both sides begin once a batch is stored
    env_settings: {env: "gym:Pendulum-v1", num_envs: 1}
    default_settings:
      trainer_type: sac
      hyperparameters:
        {buffer_size: 100000, batch_size: 256, buffer_init_steps: 256, steps_per_update: 1, learning_rate: 3.0e-4}
      network_settings: {hidden_units: 256}
      max_steps: 1500
  W4: # one cheap copy: the cost of a trip round the loop dominates
    env_settings: {env: "gym:CartPole-v1", num_envs: 1}
    default_settings:
      trainer_type: dqn
      hyperparameters:
        {buffer_size: 100000, batch_size: 64, buffer_init_steps: 1000, steps_per_update: 4, learning_rate: 1.0e-3}
      network_settings: {hidden_units: 64}
      max_steps: 10000

solving: # `zoo` has PPO's settings from RL Baselines3 Zoo; the rest are Stable-Baselines3's defaults
  CartPole:
    mark: 475
    config: configs/cartpole.yaml
    zoo:
      algorithm: PPO
      env: CartPole-v1
      copies: 8
      steps: 100000
      settings: {n_steps: 32, batch_size: 256, n_epochs: 20, gamma: 0.98, gae_lambda: 0.8, ent_coef: 0.0}
      falling_to_zero: {learning_rate: 1.0e-3, clip_range: 0.2}
  LunarLander:
    mark: 200
    config: configs/lunar_lander.yaml
    zoo:
      algorithm: PPO
      env: LunarLander-v3
      copies: 16
      steps: 1000000
      settings: {n_steps: 1024, batch_size: 64, n_epochs: 4, gamma: 0.999, gae_lambda: 0.98, ent_coef: 0.01}

scaling: # W1's trainer is timed around `step`, in W1's environment unless another is given
  agents:
    100 agents: {step: 100000, env_settings: {env: "builtin:crowd", env_kwargs: {agents: 100}}}
    1,000 agents: {step: 100000, env_settings: {env: "builtin:crowd", env_kwargs: {agents: 1000}}}
  steps:
    100 thousand steps: {step: 100000}
    10 million steps: {step: 10000000}
  vector:
    16 copies: {step: 100000}
    a native vector of 16:
      step: 100000
      env_settings: {env: "python:gymnasium:make_vec", env_kwargs: {id: CartPole-v1, num_envs: 16}}

replay:
  Atari:
    env_settings: {env: "gym:ALE/Pong-v5", wrappers: [atari]}
    default_settings: {trainer_type: dqn, max_steps: 100000}
