"""Texts that tell tokenizers, and chat templates, apart."""

AWKWARD = (
    "",
    " ",
    "\n",
    "Hello, world!",
    " leading and trailing  ",
    "\n\tlines\r\n\r\n  end.\n\n",
    "a" + " " * 70 + "b\t\t\t\n \n 1  2",
    "I'm sure they'LL say it's 'Tis, we'Ve; you'd 'ſ 're",  # noqa: RUF001
    "1234567 3.14159 x2y \u0663\u0664\u0665\u0666 \u00bd\u2167\u00b2",
    "def f(x):\n    return {'a': x ** 2, \"b\": [x] & <y>}  # {{ 100% }} \\n",
    "nul\0and\x01\x04\x7f\x80\xad controls",
    "\x1c\x85\xa0\u2003spaces\u180e\u200b\u2028\u3000\x1f",
    "caf\xe9 cafe\u0301 \u212b q\u0307\u0323 \u0958 \u1112\u1161\u11ab\uac00\u11a8 \ufb01",
    "\u041f\u0440\u0438\u0432\u0435\u0442 \u4f60\u597d\uff0c\u4e16\u754c \u0645\u0631\u062d\u0628",
    "\U0001f469\u200d\U0001f4bb\U0001f1ef\U0001f1f5\ufe0f \U0010ffff\ufffd\ufeff",
    "\U00011f04\U00011f50 \U00010d4a\U00010d40 \U0002ebf0",
    "\u2581marked \u2581\u2581 <0x41> \u0120\u010a",
    "ab" * 200 + "=" * 99,
)
