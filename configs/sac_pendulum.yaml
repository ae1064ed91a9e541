# Soft actor-critic swings a pendulum up. The run evaluates itself, and stops when it is good.
env_settings:
  env: gym:Pendulum-v1
behaviors:
  Pendulum:
    trainer_type: sac
    hyperparameters:
      learning_rate: 1.0e-3
    max_steps: 20000
    summary_freq: 1000
    evaluation:  # also keeps best.pt and best.onnx
      interval: 2000
      episodes: 30  # returns vary with the start, and fewer would stop it by luck
    stop:  # whichever comes first
      reward: -180
      patience: 5  # evaluations without a new best
      minutes: 10
