# Actors that explore unequally feed one learner. Add --cluster ADDRESS to run them on Ray.
env_settings:
  env: gym:CartPole-v1
  num_envs: 8
  num_workers: 2  # the actors
behaviors:
  CartPole:
    trainer_type: apex_dqn
    hyperparameters:
      steps_per_update: 4  # the actors wait rather than run further ahead of the learner
    max_steps: 150000
    summary_freq: 5000
    evaluation: {interval: 2500}  # the actors' returns include their exploring, so use best.onnx
    stop: {reward: 475}
