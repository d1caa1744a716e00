from classifier.app import ClassifierApp

ClassifierApp("Classifier", "com.example.classifier").main_loop()
