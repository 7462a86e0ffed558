// Names as UTF-8, for consumers that accept nothing else.
#pragma once

#include "core/base/path.h"

namespace briskfs {

// Appends valid UTF-8. As with Python's "backslashreplace", a byte that is no part of a character
// becomes \xff, and half a UTF-16 pair becomes \udcff.
void append_as_text(std::string& out, std::string_view name);
void append_as_text(std::string& out, std::wstring_view name);

// Appends what os.fsencode gives.
void append_as_bytes(std::string& out, std::string_view name);
void append_as_bytes(std::string& out, std::wstring_view name);

}  // namespace briskfs
