# Land between the flags, in a tenth of PPO's steps. Needs: pip install "gymnasium[box2d]"
env_settings:
  env: gym:LunarLander-v3
  num_envs: 4
behaviors:
  Lander:
    trainer_type: dqn
    hyperparameters:
      batch_size: 128
      buffer_size: 100000
      learning_rate: 1.0e-3
      learning_rate_schedule: linear
      steps_per_update: 2
      n_step: 3
      dueling: true
      exploration_fraction: 0.12
    network_settings:
      hidden_units: 128
    max_steps: 100000
    summary_freq: 2500
