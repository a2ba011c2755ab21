// Complex arithmetic on expressions. Infinities, NaNs and zeros come out as they do in eager on a CPU.
#pragma once

#include "ir/builder/builder.h"

namespace tiercel {

Complex operator+(const Complex& z, const Complex& w);
Complex operator*(const Complex& z, const Complex& w);
Complex operator/(const Complex& z, const Complex& w);
Complex reciprocal(const Complex& z);

Expr abs(const Complex& z);
Expr angle(const Complex& z);
Complex exp(const Complex& z);
Complex log(const Complex& z);
Complex sqrt(const Complex& z);

}  // namespace tiercel
