#ifndef LIMBER_IR_PRINTER_H_
#define LIMBER_IR_PRINTER_H_

#include <string>

#include "ir/graph.h"

namespace limber::ir {

// The module as text, which parser.h describes. Values and symbols are numbered in the order they
// appear.
std::string Print(const Module& module);

}  // namespace limber::ir

#endif  // LIMBER_IR_PRINTER_H_
