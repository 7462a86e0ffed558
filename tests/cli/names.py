"""Names that people really have, and that `str.isprintable` refuses."""

ORDINARY_NAMES = [
    "Screenshot at 9.15\u202fAM.png",  # The narrow space of macOS.
    "no\xa0break and soft\xadhyphen",
    "\u8cc7\u6599\u3000\u4e00",  # The space of a Japanese keyboard.
    "\u0646\u0627\u0645\u0647\u200c\u0647\u0627",  # The half-space of Persian.
    "\u200f\u05e6\u05d9\u05dc\u05d5\u05dd 1",  # Hebrew, with a direction mark.
    "\U0001f469\u200d\U0001f4bb",  # Two emoji, joined.
    "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",  # Scotland's flag.
    "\uf8ff \U0001fae9",  # Apple's logo, and an emoji that is newer than most Pythons.
]
