# Double DQN balances a pole. It needs discrete actions.
env_settings:
  env: gym:CartPole-v1
behaviors:
  CartPole:
    trainer_type: dqn
    hyperparameters:
      mode: double  # or vanilla, fixed_target
      exploration_fraction: 0.1  # of max_steps, over which random actions fade
      n_step: 3  # rewards travel back three steps in an update
    max_steps: 100000
    summary_freq: 5000
    evaluation: {interval: 2500}  # DQN's reward swings, so use best.onnx
    stop: {reward: 475}
