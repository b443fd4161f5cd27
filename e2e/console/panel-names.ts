export const PANEL_NAMES = [
  'Lanes',
  'Members',
  'Generators',
  'Network',
  'Timeline',
  'Decisions',
  'Rooms',
  'Operate',
];
