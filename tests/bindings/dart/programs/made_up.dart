import 'package:tallies/tallies.dart';

void show(TallyCountResult result) {
  final (int total, Unit unit) = (result.total, result.unit);
  final (String echo, Tensor scaled) = (result.echo, result.scaled);
  print('$total $unit $echo ${scaled.data}');
}

Future<void> main() async {
  final (model, values) = (Model.load(), Tensor.float32([2, 4, 6], [3]));
  show(model.tally('né', values));
  show(
    await model.tallyAsync(
      '',
      values,
      others: ['a', 'b'],
      unit: Unit.words,
      negate: true,
      scale: 2,
      times: 9,
      cancel: CancelToken(),
    ),
  );
  try {
    model.tally('a', values, times: 10);
  } on InputException catch (error) {
    print(error);
  }
}
