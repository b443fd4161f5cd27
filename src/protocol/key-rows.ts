/** A tuple that starts with a key. */
type KeyRow = [key: string, ...fields: unknown[]];

/** A bare key stands for a row whose other fields are those of the previous row. */
export type PackedRows<Row extends KeyRow> = (Row | string)[];

/** Compares all fields but the key, by identity. */
export function hasSameFields(row: KeyRow, otherRow: KeyRow | undefined): boolean {
  if (otherRow?.length !== row.length) return false;
  for (let index = 1; index < row.length; index++) if (row[index] !== otherRow[index]) return false;
  return true;
}

/** The rows that repeat must be adjacent, and share their arrays. */
export function packRows<Row extends KeyRow>(rows: Row[]): PackedRows<Row> {
  return rows.map((row, index) => (index > 0 && hasSameFields(row, rows[index - 1]) ? row[0] : row));
}

/** The first item must be a row. */
export function unpackRows<Row extends KeyRow>(items: PackedRows<Row>): Row[] {
  let previousRow: Row;
  return items.map((item) => {
    if (typeof item === 'string') return previousRow.with(0, item) as Row;
    previousRow = item;
    return item;
  });
}
