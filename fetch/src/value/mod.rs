//! Reading cells as typed values, and finding the type that holds a whole column.
