"""The paths of `FairClassifier` and `FairScorecard`, and where their scores come from."""
