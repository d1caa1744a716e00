from estimator.app import EstimatorApp

EstimatorApp("Estimator", "com.example.estimator").main_loop()
