/** Thrown for work that the stock tools might do differently. They then do it. */
export class StepAside extends Error {}

export function stepAsideIf(condition: unknown, reason: string): void {
  if (condition) {
    throw new StepAside(reason);
  }
}
